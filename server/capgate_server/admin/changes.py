"""The differences between two versions of an org's policy."""

from capgate.v1.orgs_pb2 import Change, Org


def changes_between(old: Org | None, new: Org) -> list[Change]:
    before, after = _flatten(old) if old else {}, _flatten(new)
    return [
        Change(org_id=new.id, path=path, before=before.get(path, ""), after=after.get(path, ""))
        for path in after | before
        if before.get(path) != after.get(path)
    ]


def _flatten(org: Org) -> dict[str, str]:
    """Each fact under a path, so that the order of lists makes no difference."""
    facts = {"org": org.id, "slug": org.slug}
    facts |= {f"flags.{flag}": "on" if on else "off" for flag, on in sorted(org.flags.items())}
    facts |= {f"tool_permissions.{tool}": "granted" for tool in org.tool_permissions}
    for skill in org.skills:
        tools = ", ".join(sorted(skill.tools)) or "no tools"
        facts[f"skills[{skill.name}]"] = f"{_state(skill.published)}: {tools}"
    for specialist in org.specialists:
        path = f"specialists[{specialist.id}]"
        facts[path] = f"skills: {', '.join(sorted(specialist.skills)) or 'none'}"
        facts |= {f"{path}.bindings.{b.tool}": _state(b.published) for b in specialist.bindings}
    for tool, settings in sorted(org.tool_settings.items()):
        facts |= {f"tool_settings.{tool}.{name}": v for name, v in sorted(settings.values.items())}
    return facts


def _state(published: bool) -> str:
    return "published" if published else "unpublished"
