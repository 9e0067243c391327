# Only a stub: a real module of this name would shadow the one that NVIDIA's worker brings.
from _tritonbind_model.pb_utils import *  # noqa: F403
