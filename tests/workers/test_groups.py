from tests.support.runs import failed, lacking, passed

from tensorkiln_workers.build import compiler_build
from tensorkiln_workers.groups.control import retry_group, set_group_state
from tensorkiln_workers.groups.queries import rank_missing_operators, trend
from tensorkiln_workers.groups.reducing import reduce_new_groups
from tensorkiln_workers.jobs.submission import Priority

SIN, COS = "mismatch:Sin:value", "mismatch:Cos:value"


def test_a_group_resolves_when_all_its_cases_pass_and_regresses_only_on_the_main_branch(bot):
    def state_after(a, b, **options):
        bot.report({"a": a, "b": b}, **options)
        return bot.states()[SIN]

    assert state_after(failed("Sin"), failed("Sin")) == "open"
    assert state_after(failed("Sin"), failed("Sin"), branch="fix") == "open"
    assert state_after(passed(), passed(), branch="fix") == "open"
    assert state_after(passed(), failed("Sin")) == "open"
    assert state_after(passed(), failed("Cos")) == "resolved"
    assert state_after(failed("Sin"), passed(), branch="risky") == "resolved"
    returned = bot.report({"a": failed("Sin")})
    group = bot.groups()[SIN]
    assert (group.state, group.count, sum(trend(group)), group.first_run_id) == ("regressed", 7, 7, returned.id)
    assert bot.states()[COS] == "resolved", "its only case was removed"


def test_an_earlier_run_that_ends_later_fixes_nothing(bot):
    bot.start("a")
    bot.report({"a": failed("Sin")})
    bot.work(passed())
    assert bot.states() == {SIN: "open"}


def test_a_chosen_state_holds_until_the_failure_returns_unless_it_is_ignored(bot):
    bot.report({"a": failed("Sin"), "b": failed("Cos")})
    for fingerprint, state in ((SIN, "resolved"), (COS, "ignored")):
        set_group_state(bot.queue.deployment, "default", bot.groups()[fingerprint].id, state)
    bot.report({"a": failed("Sin"), "b": passed()})
    assert bot.states() == {SIN: "regressed", COS: "ignored"}
    assert list(bot.groups(states=["regressed", "open"], search="WRONG sin")) == [SIN]
    assert bot.groups(search="%") == {}


def test_one_call_retries_a_group_after_an_upgrade(bot):
    bot.start("a", "b", branch="side")
    bot.work(failed("Sin"), failed("Sin"), build="older")
    group = bot.groups()[SIN]
    assert len(retry_group(bot.queue.deployment, "default", group.id)) == 2
    bot.work(passed(), failed("Sin"), build="newer")
    assert (bot.groups()[SIN].state, bot.groups()[SIN].count) == ("open", 3)
    retry_group(bot.queue.deployment, "default", group.id)
    bot.work(passed(), passed())
    assert bot.states() == {SIN: "resolved"}


def test_missing_operators_rank_by_the_models_that_they_alone_block(bot):
    results = {"a": lacking("A"), "copy": lacking("A"), "b1": lacking("B"), "b2": lacking("B", "B")}
    results |= {f"both{number}": lacking("A", "C") for number in range(3)}
    bot.report(results, models={"copy": b"a"})
    assert rank_missing_operators(bot.database, "default") == [("B", 2, 2), ("A", 1, 4), ("C", 0, 3)]
    bot.report({f"both{number}": lacking("C") for number in range(3)} | {"b1": lacking("B")}, "two")
    assert rank_missing_operators(bot.database, "default") == [("C", 3, 3), ("B", 1, 1)]


def test_new_crashes_and_mismatches_of_this_build_are_reduced_once_one_at_a_time_and_last(bot):
    def next_job():
        reduce_new_groups(bot.queue.deployment)
        return bot.queue.claim()

    bot.report({"foreign": failed("Tan")}, "another build")
    results = {"a": failed("Sin"), "b": failed("Sin"), "c": failed("Cos", outcome="crash"), "d": lacking("A")}
    bot.report(results, compiler_build())
    bulk = bot.queue.submit(b"bulk", priority=Priority.BULK)
    assert next_job().id == bulk.id
    reductions = []
    while job := next_job():
        assert (job.kind, next_job()) == ("reduce", None)
        bot.queue.commit(job)
        bot.report(results, compiler_build())
        reductions.append(job.id)
    assert sorted(filter(None, (group.reduction_id for group in bot.groups().values()))) == reductions
    assert len(reductions) == 2
