import os
import sys

# Names another interpreter, to test another release of Triton.
PYTHON = os.environ.get("ORCHESTRATOR_TEST_TRITON_PYTHON", sys.executable)
