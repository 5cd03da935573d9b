"""The pages. A new one is a file here, a template, and an entry in this list."""

from tensorkiln_service.dashboard.pages import (
    compare,
    failures,
    group,
    job,
    operators,
    passes,
    queue,
    runs,
    sign_in,
    submit,
)

ROUTERS = [page.router for page in (failures, group, runs, queue, job, passes, compare, submit, operators, sign_in)]
