"""What runs beside a device, imported as `orchestrator_backends`.

Public: `adapter`, the adapter classes that conf/backend names, and the kernel modules that
conf/kernel names. A module or attribute whose name starts with an underscore is private.
"""
