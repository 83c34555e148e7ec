"""From leads to findings: merge those that tell one story, and hold the false discovery rate over what is left."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from uace.stats.columns import Indices
from uace.stats.many_tests import threshold
from uace.stats.within_class import less_class_means
from uace_service.discovery.leads import Lead
from uace_service.results import ImageTag
from uace_service.stored_edits import StoredEdit

FALSE_DISCOVERY_RATE = 0.05
LEAST_CORRELATION = 0.4
_ALMOST, _NEARLY = 0.85, 0.6


@dataclass(frozen=True)
class Story:
    lead: Lead
    also: list[str]
    other_classes: list[int]


def _likeness(one: Lead, other: Lead, labels: Indices) -> float:
    """Return how far two leads are about the same thing, from −1, for a thing and its absence, to 1."""
    if one.kind != other.kind:
        return 0
    if one.present is not None and other.present is not None:
        first, second = less_class_means(np.column_stack([one.present, other.present]).astype(float), labels).T
        return float(first @ second / np.sqrt((first @ first) * (second @ second)))
    assert not isinstance(one.source, ImageTag)
    assert not isinstance(other.source, ImageTag)
    ours, theirs = one.source.standard, other.source.standard
    if not (ours and theirs):
        return one.name == other.name
    if ours.cell and theirs.cell:
        return bool(np.abs(np.subtract(ours.cell, theirs.cell)).max() <= 1)
    return ours.edit.kind == theirs.edit.kind or ours.facet == theirs.facet == "image quality"


def _belongs(lead: Lead, group: list[Lead], labels: Indices) -> bool:
    """One cause moves many classes. But two classes may each be weak, or each have a stamp in the same place."""
    first = group[0]
    if 2 * len(lead.mistakes & set().union(*(other.mistakes for other in group))) > len(lead.mistakes):
        return True
    if abs(likeness := _likeness(first, lead, labels)) < LEAST_CORRELATION:
        return False
    is_of_its_class = lead.kind == "weak_group" or (isinstance(lead.source, StoredEdit) and lead.source.takes_away)
    return not is_of_its_class or first.class_index == lead.class_index or first.effect * likeness * lead.effect < 0


def _spokesman(group: list[Lead], named: Collection[str]) -> Lead:
    """Choose the lead with the largest effect, but speak of the class that it raises if that is nearly as large.

    For weak groups, choose the surest. One whose concept is `named` in another finding goes first.
    """
    if group[0].kind == "weak_group":
        return max(group, key=lambda lead: lead.name in named)
    # A property that varies smoothly is more often the echo of something clear-cut than the other way round.
    least = _NEARLY * max(abs(lead.effect) for lead in group)
    group = [lead for lead in group if lead.is_clear_cut and abs(lead.effect) > least] or group
    largest = max(group, key=lambda lead: round(abs(lead.effect), 6))
    same = [lead for lead in group if lead.name == largest.name or abs(lead.effect) > _ALMOST * abs(largest.effect)]
    raised = [lead for lead in same if lead.raises and abs(lead.effect) > _NEARLY * abs(largest.effect)]
    return max(
        raised, key=lambda lead: (round(abs(lead.effect), 6), not lead.is_a_property, lead.effect > 0), default=largest
    )


def stories(leads: Sequence[Lead], tests: int, labels: Indices) -> list[Story]:
    groups: list[list[Lead]] = []
    for lead in sorted(leads, key=lambda lead: lead.p_value):
        if home := next((group for group in groups if _belongs(lead, group, labels)), None):
            home.append(lead)
        else:
            groups.append([lead])
    level = threshold(np.array([group[0].p_value for group in groups]), tests, FALSE_DISCOVERY_RATE)
    found: list[Story] = []
    for group in sorted(groups, key=lambda group: group[0].kind == "weak_group"):
        if sure := [lead for lead in group if lead.p_value <= level]:
            lead = _spokesman(sure, [story.lead.name for story in found])
            also = dict.fromkeys(other.name for other in sure if other.name != lead.name)
            # A class that falls has often only made room for the one that rises.
            alike = [other for other in sure if other.name == lead.name and other.effect / lead.effect > _NEARLY]
            found.append(Story(lead, list(also), [other.class_index for other in alike if other is not lead]))
    return found
