"""What all servers of a daemon share."""

import asyncio
from dataclasses import dataclass, field
from pathlib import Path

from codemode.system.warden import Warden
from codemode_daemon.auth.secrets import Vault
from codemode_daemon.runtime.limits import Limits
from codemode_daemon.runtime.store import Store
from codemode_daemon.transports.channel import Channel


@dataclass(frozen=True)
class Services:
    store: Store
    vault: Vault
    warden: Warden
    log_folder: Path
    limits: Limits
    # Every open channel, those of removed servers and unfinished handshakes included.
    channels: set[Channel] = field(default_factory=set)

    async def close_channel(self, channel: Channel) -> None:
        await channel.close()
        self.channels.discard(channel)

    async def close(self) -> None:
        await asyncio.gather(*map(self.close_channel, list(self.channels)))
