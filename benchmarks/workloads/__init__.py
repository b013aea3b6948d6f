"""One module per subject, each with a `WORKLOADS` list. Modules named `_*` are shared helpers."""
