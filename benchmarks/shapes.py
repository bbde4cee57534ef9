"""Compiled training on network shapes that have no performance target."""

from .compiled import measure_step_times, print_comparison_header, report_comparison
from .workloads import OTHER_WORKLOADS


def run_suite():
    print_comparison_header("Compiled: other shapes")
    for workload in OTHER_WORKLOADS:
        report_comparison("", workload, measure_step_times(workload))
