"""What runs beside a device, imported as `orchestrator_backends`.

Public: `adapter`, the adapter classes that conf/backend names, and the functions that conf/kernel
names. The rest is private, as is any module or attribute whose name starts with an underscore.
"""
