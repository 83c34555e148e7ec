"""Merging possible findings (leads) that have one cause, and controlling the false discovery rate of the groups."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from uace.audit.leads import Lead
from uace.results.records import ImageTag
from uace.results.stored_edits import StoredEdit
from uace.stats.columns import Indices
from uace.stats.many_tests import threshold
from uace.stats.within_class import less_class_means

FALSE_DISCOVERY_RATE = 0.05
LEAST_CORRELATION = 0.4
# Shares of the largest effect in a group.
_ALMOST = 0.85
_NEARLY = 0.6


@dataclass(frozen=True)
class MergedLeads:
    lead: Lead
    """The lead that the finding describes."""
    also: list[str]
    """The other leads' tags or edits."""
    other_classes: list[int]
    """The other classes that its tag or edit moves the same way."""


def _likeness(one: Lead, other: Lead, labels: Indices) -> float:
    """Return how alike two leads' tags or edits are: 1 if the same, 0 if unrelated, −1 for a tag and its absence."""
    if one.kind != other.kind:
        return 0
    if one.present is not None and other.present is not None:
        assert one.known is not None
        assert other.known is not None
        if not (known := one.known & other.known).any():
            return 0
        both = np.column_stack([one.present, other.present])[known]
        first, second = less_class_means(both.astype(float), labels[known]).T
        spread = np.sqrt((first @ first) * (second @ second))
        return float(first @ second / spread) if spread else 0
    assert not isinstance(one.source, ImageTag)
    assert not isinstance(other.source, ImageTag)
    if one.source.outline.kind == other.source.outline.kind == "swap":
        return 1
    ours = one.source.standard
    theirs = other.source.standard
    if not (ours and theirs) or one.source.is_by_class or other.source.is_by_class:
        return one.name == other.name
    if ours.cell and theirs.cell:
        return bool(np.abs(np.subtract(ours.cell, theirs.cell)).max() <= 1)
    return ours.edit.kind == theirs.edit.kind or ours.facet == theirs.facet == "image quality"


def _belongs(lead: Lead, group: list[Lead], labels: Indices) -> bool:
    """Return whether the lead has the same cause as the group.

    One cause usually moves many classes, so their leads merge. Leads about low accuracy (weak groups), or about edits
    that take something away, merge across classes only if their effects are opposite: two classes may each be weak, or
    each have a stamp in one place.
    """
    first = group[0]
    if lead.column and any((other.kind, other.column) == (lead.kind, lead.column) for other in group):
        return True
    if 2 * len(lead.mistakes & set().union(*(other.mistakes for other in group))) > len(lead.mistakes):
        return True
    if abs(likeness := _likeness(first, lead, labels)) < LEAST_CORRELATION:
        return False
    is_of_its_class = lead.kind == "weak_group" or (isinstance(lead.source, StoredEdit) and lead.source.takes_away)
    return not is_of_its_class or first.class_index == lead.class_index or first.effect * likeness * lead.effect < 0


def _representative(group: list[Lead], named: Collection[str]) -> Lead:
    """Choose the lead to report: that with the largest effect, or one that raises a class and is nearly as large.

    Among weak groups (images with low accuracy), choose the most significant, but prefer one whose concept is `named`
    in another finding.
    """
    if group[0].kind == "weak_group":
        return max(group, key=lambda lead: lead.name in named)
    if group[0].aucs:
        return min(group, key=lambda lead: lead.effect)
    # Prefer a clear-cut concept. A smooth property, such as brightness, is more often its side effect than its cause.
    # Among edits, an ordinary one always leads, however much larger the effect of a harsh one is.
    least = 0 if group[0].kind == "edit" else _NEARLY * max(abs(lead.effect) for lead in group)
    group = [lead for lead in group if lead.is_clear_cut and abs(lead.effect) > least] or group
    largest = max(group, key=lambda lead: round(abs(lead.effect), 6))
    same = [lead for lead in group if lead.name == largest.name or abs(lead.effect) > _ALMOST * abs(largest.effect)]
    raised = [lead for lead in same if lead.raises and abs(lead.effect) > _NEARLY * abs(largest.effect)]
    return max(
        raised, key=lambda lead: (round(abs(lead.effect), 6), not lead.is_a_property, lead.effect > 0), default=largest
    )


def _moves_alike(other: Lead, lead: Lead) -> bool:
    """Only effects of the same sign count: one class often falls just because another rises."""
    is_by_class = isinstance(lead.source, StoredEdit) and lead.source.is_by_class
    return is_by_class or other.effect / lead.effect > _NEARLY


def merge_leads(leads: Sequence[Lead], tests: int, labels: Indices) -> list[MergedLeads]:
    groups: list[list[Lead]] = []
    for lead in sorted(leads, key=lambda lead: lead.p_value):
        if home := next((group for group in groups if _belongs(lead, group, labels)), None):
            home.append(lead)
        else:
            groups.append([lead])
    level = threshold(np.array([group[0].p_value for group in groups]), tests, FALSE_DISCOVERY_RATE)
    found: list[MergedLeads] = []
    for group in sorted(groups, key=lambda group: group[0].kind == "weak_group"):
        if sure := [lead for lead in group if lead.p_value <= level]:
            lead = _representative(sure, [merged.lead.name for merged in found])
            also = dict.fromkeys(other.name for other in sure if other.name != lead.name)
            alike = [other for other in sure if other.name == lead.name and _moves_alike(other, lead)]
            other_classes = [other.class_index for other in alike if other is not lead]
            found.append(MergedLeads(lead=lead, also=list(also), other_classes=other_classes))
    return found
