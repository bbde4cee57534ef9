"""The entry point of the analysis."""

from .attributes import AttributeRules
from .calls import CallRules
from .escapes import EscapeRules
from .subscripts import SubscriptRules


class AccessAnalysis(AttributeRules, SubscriptRules, CallRules, EscapeRules):
    """Records in `accesses` what the code passed to `analyse_call` can do to `model` and its environment."""
