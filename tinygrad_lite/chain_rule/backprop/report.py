"""A report on a backward pass. It leads with one sentence."""

import html
from dataclasses import dataclass

from .. import notation
from ..report import Finding, Report
from .given import names_meant


def as_a_gradient(key: str) -> str:
    return key if len(names_meant(key)) > 1 or key.startswith("grads[") else f"d{key}"


@dataclass(repr=False)
class BackpropReport(Report):
    def __getitem__(self, key: str | int) -> Finding:
        """By its key in `grads`, with or without the d."""
        wanted = f"grads[{key}]" if isinstance(key, int) else key
        by_key = {as_a_gradient(finding.key): finding for finding in self.findings}
        by_key |= {finding.key: finding for finding in self.findings}
        return by_key[wanted if wanted in by_key else as_a_gradient(wanted)]

    def _format_headline(self) -> str:
        names = [as_a_gradient(finding.key) for finding in self.findings]
        count = next((k for k, finding in enumerate(self.findings) if not finding.ok), len(names))
        right = f"{notation.format_list(names[:count], 10)} {'is' if count == 1 else 'are'} right"
        if self.first_wrong is None:
            return f"{right}."
        return (
            f"{right}; " * bool(count) + f"{names[count]} is the first wrong step: {self.first_wrong.message}"
        )

    def __repr__(self) -> str:
        later = [finding for finding in self.findings if finding is not self.first_wrong]
        later = later[len(later) if self.ok else self.findings.index(self.first_wrong) :]  # type: ignore[arg-type]
        lines = [f"{'✓' if x.ok else '✗'} {as_a_gradient(x.key)}: {x.message}" for x in later]
        return "\n\n".join(filter(None, [self._format_headline(), "\n".join(lines), "\n".join(self.notes)]))

    def _repr_html_(self) -> str:
        first, _, rest = html.escape(repr(self)).partition("\n")
        return f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{first}</b></p><pre>{rest}</pre></div>'


def report_of(findings: list[Finding], notes: list[str]) -> BackpropReport:
    earned = sum(finding.ok or finding.cause == "follows" for finding in findings)
    return BackpropReport(findings, earned / len(findings), notes=notes)
