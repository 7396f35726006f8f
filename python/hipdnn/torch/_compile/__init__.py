"""`torch.compile(model, backend="hipdnn")`.

Inductor traces the model and drives the compilation. In its forward and backward graphs we replace
each region that hipdnn takes by one operator, and it compiles what is left.

| When | Modules |
| --- | --- |
| Compiling | `backend` applies the rewrites, and then `partition` grows `regions` |
| The first call with new sizes | `region_operator` has `lowering` turn a `program` into a graph |
| Later calls | `replay` decides whether to use a `recording` |
"""
