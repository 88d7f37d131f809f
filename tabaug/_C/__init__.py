"""The C++ kernels, built once per instruction set. `tabaug.backends.native` picks one."""
