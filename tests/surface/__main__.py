"""Records the public surface, after a deliberate change: python -m tests.surface"""

from tests.surface.listing import RECORD, list_surface

RECORD.write_text("".join(f"{line}\n" for line in list_surface()))
