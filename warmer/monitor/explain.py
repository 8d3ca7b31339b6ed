"""What Redis knows of one key, in plain words. It loads nothing, and never shows the value."""

from warmer.config import CacheSettings
from warmer.keys import Key
from warmer.loading.runtime import Runtime
from warmer.monitor.caches import CacheWatch, grace
from warmer.monitor.words import moment, pause, plural, relative, span
from warmer.policy import timing
from warmer.store.entry import ABSENT, HARD, SOFTENED, STAGED
from warmer.store.survey import KeyState, Slot


def explain(runtime: Runtime, cache: CacheSettings, key: Key) -> dict[str, str]:
    """Sentences by heading. Raises RedisUnavailable."""
    return explain_text(runtime, cache, cache.key.text(key))


def explain_text(runtime: Runtime, cache: CacheSettings, text: str) -> dict[str, str]:
    watch = CacheWatch(runtime, cache)
    (state,) = watch.survey.inspect([text], reasons=True)
    now, zone = runtime.clock.now(), runtime.schedule.timezone
    slot = state.slot_at(now)
    lines = {"Key": f"{cache.name} {text}", "Value": _value(cache, slot, now)}
    if slot:
        lines["Age"] = f"{span(now - slot.loaded_at)} (loaded {moment(slot.loaded_at, zone)})"
    if staged := sorted(each.as_of for each in state.slots if each.flags & STAGED and each.as_of > now):
        lines["Staged"] = "; ".join(f"a value takes over {relative(at, now)}" for at in staged)
    lines["Kept"] = "; ".join(map(_reason, state.sources)) or "no: it is loaded when it is read"
    lines["Next due"] = _next_due(cache, state, now)
    if until := watch.paused_until(now):
        lines["Next due"] += f" (background loads are {pause(until, now)})"
    lines["Lease"] = "held: it is being loaded now" if state.leased else "free"
    lines["Last error"] = "none"
    if failure := state.failure:
        count = plural(failure.attempts, "failure")
        lines["Last error"] = f"{failure.error} ({relative(failure.at, now)}, {count} in a row)"
    origin = runtime.store.budget(cache.origin, runtime.store.app(runtime.schedule)).state(now)
    if (blocked := origin.blocked_until(watch.breaker_name)) > now:
        lines["Origin"] = f"{cache.origin.name} is left alone for {span(blocked - now)}, after {origin.error}"
    return lines


def _value(cache: CacheSettings, slot: Slot | None, now: float) -> str:
    if slot is None:
        return "none in Redis"
    what = "absent at the origin" if slot.flags & ABSENT else plural(slot.size, "byte")
    if now < slot.expires_at:
        return f"fresh, {what}; expires {relative(slot.expires_at, now)}"
    how = "invalidated" if slot.flags & SOFTENED else "expired"
    if not slot.flags & HARD and now < slot.expires_at + cache.stale_while_revalidate:
        use = "served while it reloads"
    else:
        use = (
            "served only if the origin fails"
            if now < slot.expires_at + cache.stale_if_error
            else "not served"
        )
    return f"stale, {what}; {how} {relative(slot.expires_at, now)}, and {use}"


def _reason(source: str) -> str:
    if source.startswith("event:"):
        return f"event {source.removeprefix('event:').rpartition(':')[0]} holds it"
    return "`keep` names it" if source == "keep" else "it is among the most read"


def _next_due(cache: CacheSettings, state: KeyState, now: float) -> str:
    if state.urgent:
        return "now, for an event"
    if state.due_at is None:
        return "never"
    if state.due_at >= timing.NEVER:
        return "at the next event"
    if state.due_at > now:
        return relative(state.due_at, now)
    return f"overdue by {span(now - state.due_at)}" if now - state.due_at > grace(cache) else "now"
