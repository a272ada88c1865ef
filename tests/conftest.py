"""The command keeps compiled code in the user's cache folder, which tests must leave alone."""

import os

os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
os.environ["JAX_COMPILATION_CACHE_DIR"] = ""
