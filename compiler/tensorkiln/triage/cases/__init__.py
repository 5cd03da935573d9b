"""The one reader of cases: which models there are, which files go with each, and what data those hold.

The service's API imports this, so only `reading` and what it uses may need NumPy or open a model.
"""

from tensorkiln.triage.cases.case import Case
from tensorkiln.triage.cases.finding import find_cases
from tensorkiln.triage.cases.opening import open_case, open_upload, with_local_calibration

__all__ = ["Case", "find_cases", "open_case", "open_upload", "with_local_calibration"]
