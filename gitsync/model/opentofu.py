"""What the renderer of modules and their provider agree on."""

import re

GROUP = "opentofu.gitsync"
API_VERSION = f"{GROUP}/v1"
CODE_SUFFIXES = (".tf", ".tofu", ".tf.json", ".tofu.json")
# The names of backend settings and environment variables whose values are secret.
CREDENTIAL = re.compile(r"secret|token|passw|credential|conn_str|(access|private|api)_?key", re.I)
