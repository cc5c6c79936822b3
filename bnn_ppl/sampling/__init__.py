"""Running a kernel in compiled blocks, on threads or an executor, with checkpoints."""
