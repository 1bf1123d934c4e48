from apps import Item, Secret


def generate(ctx):
    for number in range(3):
        ctx.db.add(Item, name=f"item {number}", size=ctx.random.randint(1, 10**6))
    ctx.db.add(Secret, name="data", value="canary-in-data-" + "93ab02")
