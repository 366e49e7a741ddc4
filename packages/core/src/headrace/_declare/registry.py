"""All that was declared on one app."""

from collections.abc import Iterable
from typing import Any, TypeAlias

from headrace._checks import require, user_location
from headrace._declare.channel import Channel
from headrace._declare.findings import enforce
from headrace._declare.injection import Provider
from headrace._declare.spec import ChannelSpec
from headrace._declare.wiring import HostKind, Wiring
from headrace._errors import ConfigurationError

Consume: TypeAlias = bool | Channel[Any] | Iterable[Channel[Any]]


class Registry:
    def __init__(self, shutdown_timeout: float) -> None:
        self.shutdown_timeout = shutdown_timeout
        self.specs: dict[str, ChannelSpec] = {}
        self.providers: dict[object, Provider] = {}
        self.lambda_reports_failures: bool | None = None
        """None until a Lambda handler is made."""

        self._by_channel: dict[Channel[Any], ChannelSpec] = {}
        self._checked: dict[HostKind, Wiring] = {}

    def add(self, spec: ChannelSpec) -> None:
        if twin := self.specs.get(spec.name) or self._by_channel.get(spec.channel):
            raise ConfigurationError(
                "HR012",
                f"channel {twin.name!r} was already added, at {twin.location}; add each channel "
                "once, and give each its own name=",
                spec.location,
            )
        self.specs[spec.name] = self._by_channel[spec.channel] = spec
        self._checked.clear()

    def provide(self, provider: Provider) -> None:
        self.providers[provider.kind] = provider
        self._checked.clear()

    def spec(self, channel: Channel[Any]) -> ChannelSpec:
        require(isinstance(channel, Channel), "the channel", channel, "made by @channel", "HR012")
        if channel not in self._by_channel:
            message = f"{channel!r} was not added to this app; call app.add for it first"
            raise ConfigurationError("HR012", message, user_location())
        return self._by_channel[channel]

    def wire(self, host: HostKind, consume: Consume = True) -> Wiring:
        specs = list(self.specs.values())
        if isinstance(consume, bool):
            chosen = specs if consume else []
        else:
            listed = isinstance(consume, Iterable) and not isinstance(consume, str)
            channels: Any = consume if listed else [consume]
            chosen = list(dict.fromkeys(map(self.spec, channels)))
            for spec in chosen:
                if not spec.in_process and not (spec.handler and spec.consumer):
                    message = f"channel {spec.name!r} only writes here; leave it out of consume="
                    raise ConfigurationError("HR014", message, spec.location)
        return Wiring(specs, self.providers, host, chosen)

    def checked(self, host: HostKind) -> Wiring:
        """The wiring of a host that starts often, checked once."""
        if host not in self._checked:
            wiring = self.wire(host)
            enforce(wiring.findings)
            self._checked[host] = wiring
        return self._checked[host]
