"""What `record`, `replay` and `fake` have in common."""

from typing import Self

from codemode.client.interception import Interceptor


class Handle:
    """In effect from when it is made until `stop()`, or the end of its `with` block."""

    def __init__(self, chain: list[Interceptor], interceptor: Interceptor | None) -> None:
        """Add `interceptor` to the chain. With none, the handle does nothing."""
        self._chain = chain
        self._interceptor = interceptor
        if interceptor:
            chain.append(interceptor)

    def stop(self) -> None:
        """End it. This is safe to repeat."""
        if self._interceptor and self._interceptor in self._chain:
            self._chain.remove(self._interceptor)
            self._interceptor.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.stop()
