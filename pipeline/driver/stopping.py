"""`--until-decided`: the drawn rows are run stage by stage, and the gates are looked at after each."""

import logging
from dataclasses import replace

from pipeline.conclusion.conclusion import undecided_gates
from pipeline.conclusion.stored import Mapper
from pipeline.driver.ledger import Ledger
from pipeline.driver.summary import evidence_of
from pipeline.metrics.intervals import SIGNIFICANCE
from pipeline.planning.plan import Plan
from pipeline.results.plan import Shard
from pipeline.storage.store import Store

log = logging.getLogger(__name__)


def stages_to_run(plan: Plan, shards: list[Shard], ledger: Ledger) -> list[list[Shard]]:
    """The unfinished shards of each stage, from the last one that was begun. Most jobs have one stage."""
    ends = plan.sweep.dataset.stages or [plan.sweep.dataset.rows]
    begun_until = max((shard.stop for shard in shards if shard.number in ledger.finished), default=0)
    ends = [end for end in ends if end >= begun_until]
    left = [shard for shard in shards if shard.number not in ledger.finished]
    return [[shard for shard in left if start <= shard.start < end] for start, end in zip([0, *ends], ends)]


def stops_early(store: Store, plan: Plan, ledger: Ledger, among_workers: Mapper) -> bool:
    """Whether the job can stop after this stage. If so, it records the intervals' significance in the ledger.

    The 5% chance of a miss is split equally among all the stages (Bonferroni). So the chance that the interval of any
    stage misses is at most 5%.
    """
    dataset = plan.sweep.dataset
    if ledger.rows == dataset.rows or ledger.rows not in dataset.stages or not ledger.good_rows:
        return False
    significance = SIGNIFICANCE / (len(dataset.stages) - 1)
    evidence = replace(evidence_of(store, plan, ledger, among_workers), significance=significance)
    if undecided := undecided_gates(evidence, ledger.rows, plan.job.require):
        log.info("after %s rows, %s is not decided", f"{ledger.rows:,}", undecided[0])
        return False
    ledger.stopped_with = significance
    return True


def notes_on_stopping(plan: Plan, ledger: Ledger) -> list[str]:
    if not plan.job.until_decided:
        return []
    if ledger.stopped_with is None:
        return [
            f"all {ledger.rows:,} rows were run, as fewer did not put each gate's interval on one side of its bound"
        ]
    return [
        f"every gate was decided after {ledger.rows:,} of {plan.sweep.dataset.rows:,} rows, drawn at random; "
        "the intervals are wider than usual, to allow for each look at them"
    ]
