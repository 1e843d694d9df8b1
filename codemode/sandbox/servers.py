"""A stdio server under bubblewrap: the launch that starts it there, and the home that its packages are fetched to."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

from codemode.config.launch import AUTHORITY_VARIABLES, NETWORK_VARIABLES, Allowance, Launch
from codemode.errors import McpConfigError
from codemode.sandbox import bubblewrap, exposure, programs
from codemode.system import paths

_HOME = "/tmp/home"
_SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin")
_NETWORK_FILES = (
    *("/etc/resolv.conf", "/etc/hosts", "/etc/nsswitch.conf"),
    *("/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/pki/tls/certs", "/etc/pki/ca-trust/extracted"),
)
# Without these, a launcher would spend its time trying to reach its registry.
_OFFLINE = {"npm_config_offline": "true", "UV_OFFLINE": "1"}
_QUIET = {"npm_config_update_notifier": "false"}
_DOWNLOADERS = ("npx", "uvx", "bunx", "pipx")
_DOWNLOAD_SETTINGS = ("npm_config_", "uv_", "pip_")


def fetched_home(server: str, folder: Path) -> Path:
    """Return the server's own home, which exists once `codemode servers fetch` has made it."""
    return paths.state_folder() / "fetched" / paths.digest(f"{folder}\0{server}")


def confined(server: str, launch: Launch, folder: Path, config: Path) -> Launch:
    """Wrap `launch` so that it starts in its sandbox.

    Raises McpConfigError if that cannot be built: nothing runs unconfined.
    """
    assert launch.sandbox
    home = fetched_home(server, folder)
    try:
        _refuse_exposure(launch.sandbox, launch, config)
        return _wrapped(launch, launch.sandbox, home if home.is_dir() else None)
    except McpConfigError as error:
        raise McpConfigError(f"`{server}` was not started. {error}", server=server) from None


def for_fetching(launch: Launch, home: Path) -> Launch:
    """Wrap `launch` so that it downloads the server into `home`.

    It has the network, and so gets none of the entry's paths or secrets.
    """
    assert launch.sandbox
    settings = frozenset(name for name in launch.sandbox.variables if name.lower().startswith(_DOWNLOAD_SETTINGS))
    args = tuple("0" if any(secret in arg for secret in launch.secrets - {"0"}) else arg for arg in launch.args)
    return _wrapped(replace(launch, args=args), Allowance(network=True, variables=settings), home)


def check_confinement(server: str, launch: Launch, folder: Path, config: Path) -> str | None:
    """Raise as `confined` does, or return what is likely to stop the server all the same."""
    assert launch.sandbox
    confined(server, launch, folder, config)
    if _needs_fetching(server, launch, folder):
        return f"It has no network to download its package with. Run `codemode servers fetch {server}`."
    granted = (*launch.sandbox.read, *launch.sandbox.write, *_runtime(launch)[1])
    for path in (Path(os.path.normpath(Path(launch.cwd, arg))) for arg in launch.args if arg):
        if os.path.exists(path) and not any(path.is_relative_to(root) for root in granted):
            return (
                f"It is given {path}, which its sandbox does not have. Add that to `sandbox.read` or `sandbox.write`."
            )
    return None


def advice(server: str, launch: Launch) -> str:
    """Return what to say when a sandboxed server fails to start."""
    if os.path.basename(launch.command or "") in _DOWNLOADERS and launch.sandbox and not launch.sandbox.network:
        return f"Its sandbox has no network. If its package is missing, run `codemode servers fetch {server}`."
    return "Its sandbox has only what `sandbox.read` and `sandbox.write` grant. `codemode doctor` checks them."


def _needs_fetching(server: str, launch: Launch, folder: Path) -> bool:
    is_offline = launch.sandbox is not None and not launch.sandbox.network
    downloads = os.path.basename(launch.command or "") in _DOWNLOADERS
    return is_offline and downloads and not fetched_home(server, folder).is_dir()


def _refuse_exposure(granted: Allowance, launch: Launch, config: Path) -> None:
    """Raise McpConfigError if a server's grants would expose codemode's state, or let it change its own sandbox."""
    exposure.refuse_exposure("`read` path", [*granted.read, *_runtime(launch)[1]], exposure.state_paths())
    # With any of these it could lift its own sandbox.
    protected = exposure.protected_paths(config, {}) | dict.fromkeys(launch.files, "a file of its entry")
    exposure.refuse_exposure("`write` path", granted.write, protected if granted.write else {})
    writable = [path.resolve() for path in granted.write]
    for path in (*granted.read, *granted.write):
        for step in exposure.route(path):
            if step.is_symlink() and any(step.is_relative_to(folder) for folder in writable):
                raise McpConfigError(f"{path} leads through a link that it could change. Grant the link's target.")


def _runtime(launch: Launch) -> tuple[list[Path], list[Path]]:
    """Return the program and its interpreters as the sandbox can run them, and all that they need."""
    search_path = launch.env.get("PATH", os.defpath)
    found = shutil.which(launch.command or "", path=search_path)
    if not found:
        raise McpConfigError(f"`{launch.command}` is no program on PATH. Install it, or give its full path.")
    chain = programs.with_interpreters(Path(found).absolute(), search_path)
    needed = exposure.outermost(
        [*exposure.system_folders(), *(path for program in chain for path in programs.installation(program))]
    )
    return [
        program if any(program.is_relative_to(root) for root in needed) else program.resolve() for program in chain
    ], needed


def _wrapped(launch: Launch, granted: Allowance, home: Path | None) -> Launch:
    """Return the launch that runs the server under bubblewrap, with only what is granted.

    Raises if there is no sandbox.
    """
    if obstacle := bubblewrap.why_unavailable():
        raise McpConfigError(f'It has "runs": "sandbox", and {obstacle}.')
    chain, needed = _runtime(launch)
    passed = {*granted.variables, *(NETWORK_VARIABLES if granted.network else ())}
    search_path = ":".join(dict.fromkeys([*(str(link.parent) for link in reversed(chain)), *_SYSTEM_PATH]))
    env = {"PATH": search_path, "HOME": _HOME, "LANG": "C.UTF-8", **_QUIET, **({} if granted.network else _OFFLINE)}
    env |= {name: value for name, value in launch.env.items() if name in passed}
    if granted.network:
        files = [*_NETWORK_FILES, *(env[name] for name in AUTHORITY_VARIABLES if os.path.isabs(env.get(name, "")))]
        needed = exposure.outermost([*needed, *map(Path, files)])
    # Outer ones first, so that an inner grant has the last word.
    grants = sorted((dict.fromkeys(granted.read, "--ro-bind") | dict.fromkeys(granted.write, "--bind")).items())
    needed = [need for need in needed if not any(need.is_relative_to(path) for path, _ in grants)]
    program, *isolation = bubblewrap.base_command(shutil.which("bwrap") or "bwrap")
    args = (
        *isolation,
        *(["--share-net"] if granted.network else []),
        *("--tmpfs", "/tmp", "--tmpfs", "/dev/shm"),
        *(("--bind", str(home), _HOME) if home else ("--dir", _HOME)),
        *bubblewrap.read_only(needed),
        *(word for path, option in grants for word in (option, str(path.resolve()), str(path))),
        *("--dir", os.path.normpath(launch.cwd), "--chdir", os.path.normpath(launch.cwd)),
        *("--remount-ro", "/dev", "--remount-ro", "/", "--", str(chain[0]), *launch.args),
    )
    return replace(launch, command=program, args=args, env=env)
