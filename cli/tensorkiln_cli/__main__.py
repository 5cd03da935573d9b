from tensorkiln_cli.main import main

main()
