# cython: cdivision=True, infer_types=True, auto_pickle=False
"""The source's kernels as one module, so that the C compiler can inline calls between them.

Each file uses only those before it.
"""

include "buffers.py"
include "decimals.py"
include "printing.py"
include "text.py"
include "documents.py"
include "geometry.py"
include "arrow.py"
include "columns.py"
include "results.py"
include "images.py"
include "gtids.py"
include "maps.py"
include "events.py"
