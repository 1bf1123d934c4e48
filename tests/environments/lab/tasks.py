from apps import Item, Secret

from sandbox_runtime.authoring import Task, scenario


@scenario(difficulty=1)
def add_one(ctx):
    """Add an item called done."""
    ctx.db.add(Secret, name="task", value="canary-in-task-" + "41d7f0")
    task = Task(
        "Add an item called done.", solution="apis.lab.add('done')  # canary-in-solution-5be8"
    )
    task.may_add(Item, name="done", at_most=1)

    @task.check("the item exists, canary-in-check-e02c")
    def _(outcome):
        assert outcome.added(Item, name="done")

    return task


@scenario(difficulty=1)
def odd_checks(ctx):
    task = Task("Do nothing.", solution="pass")
    task.check("raises")(lambda outcome: outcome.added(Item)[0])
    task.check("returns a value")(lambda outcome: True)
    task.check("exits")(lambda outcome: exit(1))
    task.check("writes")(lambda outcome: outcome.after.add(Item, name="by a check"))

    @task.check("reads the call log")
    def _(outcome):
        assert outcome.calls == ["lab.items"]

    return task


@scenario(difficulty=1)
def overlapping_allowances(ctx):
    task = Task("Add two items, one of them called x.", solution="pass")
    task.may_add(Item, at_most=1)
    task.may_add(Item, name="x", at_most=1)
    task.check("always")(lambda outcome: None)
    return task


@scenario(difficulty=1)
def no_checks(ctx):
    return Task("Anything goes.", solution="pass")


@scenario(difficulty=1)
def broken_start(ctx):
    raise LookupError("no such customer")
