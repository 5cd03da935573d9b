"""The routes. A new family is a file here and an entry in this list."""

from tensorkiln_service.routes import catalogue, files, jobs, status

ROUTERS = [jobs.router, files.router, catalogue.router, status.router]
