"""`python -P -m codemode_kernel -f FILE`, as the kernelspec runs it."""

from codemode_kernel.kernel import KernelApp

if __name__ == "__main__":
    KernelApp.launch_instance()
