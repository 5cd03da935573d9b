# Copy this into .gitlab-ci.yml. It tests the case folders under models/ on a Tensorkiln service.
# It needs the CI/CD variables TENSORKILN_SERVER, TENSORKILN_PACKAGE (what pip installs, such as a wheel's URL),
# and TENSORKILN_TOKEN, masked, with the scope `submit`.
models:
  image: python:3.12
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  before_script:
    - pip install "$TENSORKILN_PACKAGE"
  script:
    # A merge request's pipeline has no CI_COMMIT_BRANCH, so no fork's `main` becomes the baseline.
    - >-
      tensorkiln test models --server "$TENSORKILN_SERVER" --matrix=-O0 --matrix=-O3
      --branch "${CI_COMMIT_BRANCH:-$CI_MERGE_REQUEST_IID/merge}" --commit "$CI_COMMIT_SHA"
      --junit results/junit.xml --markdown results/summary.md
  artifacts:
    when: always
    expose_as: Model results
    paths: [results/summary.md]
    reports:
      junit: results/junit.xml
