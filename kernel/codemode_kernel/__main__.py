"""`python -P -m codemode_kernel -f FILE`, as the kernelspec runs it."""

import gc

if __name__ == "__main__":
    # Imports make many objects and little garbage.
    gc.disable()
    from codemode_kernel.kernel import KernelApp

    app = KernelApp.instance()
    app.initialize()  # type: ignore[no-untyped-call]
    gc.freeze()
    gc.enable()
    app.start()
