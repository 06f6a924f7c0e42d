"""What salt-rs has Salt's interpreter run."""

import gc

# Loading Salt makes many objects and frees few, so frequent collections only cost time.
gc.set_threshold(50_000)

from salt_rs.host import serve

serve()
