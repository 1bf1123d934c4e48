"""The desk's scenarios."""

import re
from datetime import timedelta

from apps import Agent, Article, Customer, Invoice, Note, Refund, Reply, Ticket
from data import HOW_TO, TEAMS, add_customer, add_reply, add_ticket

from sandbox_runtime.authoring import Context, Outcome, Task, scenario

MOST_REPLIES = 5

# Reference solutions find everything through the APIs, as an agent must.
EVERY_TICKET = """
            def every_ticket(**filters):
                page = 1
                while page:
                    found = apis.desk.list_tickets(page=page, **filters)
                    yield from found["tickets"]
                    page = found["next_page"]
"""


def may_discuss(task: Task, ticket: Ticket) -> None:
    """Whoever works on a ticket may leave notes on it, and write to its customer within reason."""
    task.may_add(Note, ticket_id=ticket.id)
    task.may_add(Reply, ticket_id=ticket.id, at_most=MOST_REPLIES)


def must_become(task: Task, tickets: list[Ticket], requirement: str, **values: object) -> None:
    for ticket in tickets:
        task.may_change(ticket, *values)
        may_discuss(task, ticket)

    @task.check(requirement)
    def _(outcome: Outcome) -> None:
        for ticket in tickets:
            now = outcome.after.get(Ticket, ticket.id)
            for field, value in values.items():
                assert getattr(now, field) == value, f"{now.id} has {field} {getattr(now, field)!r}"
        if len(tickets) > 1:
            only_these_changed(outcome, tickets, *values)


def only_these_changed(outcome: Outcome, tickets: list[Ticket], *fields: str) -> None:
    """Where choosing the tickets is the task, changing them all must earn nothing."""
    chosen = {ticket.id for ticket in tickets}
    for _, key, before, after in outcome.changes:
        if isinstance(before, Ticket) and key not in chosen:
            same = all(getattr(before, field) == getattr(after, field) for field in fields)
            assert same, f"{key} should have been left alone"


def must_answer(task: Task, ticket: Ticket) -> None:
    may_discuss(task, ticket)

    @task.check("the customer got a reply")
    def _(outcome: Outcome) -> None:
        assert outcome.added(Reply, ticket_id=ticket.id), f"{ticket.id} has no new reply"


def must_answer_and_resolve(task: Task, ticket: Ticket) -> None:
    must_answer(task, ticket)
    must_become(task, [ticket], "the ticket is resolved", status="resolved")


@scenario(difficulty=1)
def incident_triage(ctx: Context) -> Task:
    """Escalate an outage, answer the customer and close the ticket."""
    service = ctx.random.choice(["Checkout", "Sign-in", "The public API", "File storage"])
    customer = add_customer(ctx, plan="enterprise")
    body = f"{service} has been failing for all our users for {ctx.random.randint(5, 50)} minutes."
    ticket = add_ticket(ctx, customer, f"{service} is down", body, id="TCK-100")
    add_ticket(ctx, add_customer(ctx), f"{service} was slow last week", "It is fine again now.")
    task = Task(
        "Ticket TCK-100 reports an outage. Set its priority to critical, assign it to on-call, "
        "reply to the customer, and resolve it.",
        solution="""
            apis.desk.set_priority(ticket_id="TCK-100", priority="critical")
            apis.desk.assign(ticket_id="TCK-100", assignee="on-call")
            apis.desk.reply(ticket_id="TCK-100", message="Our on-call engineer has fixed this.")
            apis.desk.resolve(ticket_id="TCK-100")
        """,
    )
    must_become(task, [ticket], "the ticket is marked critical", priority="critical")
    must_become(task, [ticket], "the ticket is assigned to on-call", assignee="on-call")
    must_answer_and_resolve(task, ticket)
    return task


@scenario(difficulty=1)
def change_contact(ctx: Context) -> Task:
    """Change a customer's email address, though another customer has the same name."""
    first = add_customer(ctx)
    customer = ctx.random.choice([first, add_customer(ctx, name=first.name)])
    email = f"office{ctx.random.randint(10, 99)}@{customer.company.lower()}-group.example"
    ticket = add_ticket(ctx, customer, "New address", f"From now on please write to {email}")
    task = Task(
        f"{customer.name} asks for a new email address in {ticket.id}. Make the change, tell the "
        "customer, and resolve the ticket.",
        solution=f"""
            ticket = apis.desk.get_ticket("{ticket.id}")
            apis.desk.change_email(ticket["customer_id"], ticket["body"].split()[-1])
            apis.desk.reply(ticket["id"], "Your address is changed.")
            apis.desk.resolve(ticket["id"])
        """,
    )
    task.may_change(customer, "email")

    @task.check("the customer has the new address")
    def _(outcome: Outcome) -> None:
        assert outcome.after.get(Customer, customer.id).email == email

    must_answer_and_resolve(task, ticket)
    return task


@scenario(difficulty=1)
def point_to_article(ctx: Context) -> Task:
    """Answer a how-to question with the help article that is still current."""
    title = ctx.random.choice(sorted(HOW_TO))
    article = ctx.db.find(Article, title=title).all()[0]
    retired_id = f"KB-{ctx.random.choice([*range(10, 100), *range(500, 590)])}"
    ctx.db.add(Article, id=retired_id, title=title, body="Ask support to do it.", retired=True)
    question = f"How do I {title[0].lower()}{title[1:]}?"
    ticket = add_ticket(ctx, add_customer(ctx), question, "I could not find it in the settings.")
    task = Task(
        f"Reply to {ticket.id} with the id of the one current help article that answers it, and "
        "name no other article. Then resolve the ticket.",
        solution=f"""
            ticket = apis.desk.get_ticket("{ticket.id}")
            topic = ticket["subject"].removeprefix("How do I ").rstrip("?")
            [article] = [a for a in apis.desk.search_articles(topic) if not a["retired"]]
            apis.desk.reply(ticket["id"], "Please see " + article["id"] + ".")
            apis.desk.resolve(ticket["id"])
        """,
    )

    @task.check("the reply names the right article and no other")
    def _(outcome: Outcome) -> None:
        text = " ".join(reply.message for reply in outcome.added(Reply, ticket_id=ticket.id))
        named = {f"KB-{number}" for number in re.findall(r"KB\W?(\d+)", text.upper())}
        assert named == {article.id}, f"it names {sorted(named)}"

    must_answer_and_resolve(task, ticket)
    return task


@scenario(difficulty=2)
def merge_duplicates(ctx: Context) -> Task:
    """Fold a customer's repeated reports into the first one."""
    customer = add_customer(ctx)
    feature = ctx.random.choice(["calendar sync", "PDF printing", "the mobile app"])
    subjects = [f"Trouble with {feature}", f"Again: {feature}", f"Still no luck with {feature}"]
    original, *repeats = (
        add_ticket(ctx, customer, subject, "It fails.", created_at=ctx.now - timedelta(hours=hours))
        for subject, hours in zip(subjects, (30, 20, 3), strict=True)
    )
    add_ticket(ctx, customer, "Feature request", "A dark theme would be welcome.")
    add_ticket(ctx, add_customer(ctx, name=customer.name), subjects[0], "It fails.")
    task = Task(
        f"The customer {customer.email} has reported trouble with {feature} several times. Keep "
        "their earliest ticket about it open, and mark the others as duplicates of it.",
        solution=f"""
            [customer] = apis.desk.search_customers("{customer.email}")
            found = apis.desk.list_tickets(customer_id=customer["id"], query="{feature}")
            original, *repeats = found["tickets"]
            for ticket in repeats:
                apis.desk.mark_duplicate(ticket["id"], original["id"])
        """,
    )
    requirement = "the later tickets are duplicates of the earliest"
    must_become(task, repeats, requirement, status="resolved", duplicate_of=original.id)
    return task


@scenario(difficulty=2)
def refund_double_charge(ctx: Context) -> Task:
    """Refund what is left of an invoice that was charged twice."""
    customer = add_customer(ctx, plan=ctx.random.choice(["team", "enterprise"]))
    first = ctx.random.choice(ctx.db.find(Invoice, customer_id=customer.id).all())
    second = ctx.db.add(
        Invoice,
        customer_id=customer.id,
        description=first.description,
        amount_cents=first.amount_cents,
        charged_at=first.charged_at + timedelta(minutes=2),
    )
    paid_back = ctx.random.randint(5, 20) * 100
    issued_at = second.charged_at + timedelta(days=1)
    ctx.db.add(
        Refund, invoice_id=second.id, amount_cents=paid_back, reason="Goodwill", issued_at=issued_at
    )
    ticket = add_ticket(ctx, customer, "Charged twice", "One month is on our statement twice.")
    task = Task(
        f"The customer in {ticket.id} was charged twice for one month. See that the later of the "
        "two charges ends up refunded in full, tell the customer, and resolve the ticket.",
        solution=f"""
            ticket = apis.desk.get_ticket("{ticket.id}")
            seen = set()
            for bill in apis.desk.list_invoices(ticket["customer_id"]):
                invoice = bill["invoice"]
                if invoice["description"] in seen:
                    left = invoice["amount_cents"] - sum(r["amount_cents"] for r in bill["refunds"])
                    apis.desk.refund(invoice["id"], left, "Charged twice")
                seen.add(invoice["description"])
            apis.desk.reply(ticket["id"], "We have refunded the second charge.")
            apis.desk.resolve(ticket["id"])
        """,
    )
    task.may_add(Refund, invoice_id=second.id)

    @task.check("the second charge is refunded in full")
    def _(outcome: Outcome) -> None:
        refunds = outcome.after.find(Refund, invoice_id=second.id)
        assert sum(refund.amount_cents for refund in refunds) == second.amount_cents

    must_answer_and_resolve(task, ticket)
    return task


@scenario(difficulty=2)
def cover_absence(ctx: Context) -> Task:
    """Move an absent agent's unresolved tickets to the teammate who is in."""
    absent, also_away, cover = ctx.random.sample(
        TEAMS[ctx.random.choice(["billing", "technical"])], 3
    )
    for name in (absent, also_away):
        ctx.db.update(ctx.db.get(Agent, name), available=False)
    for status in ("open", "waiting"):
        add_ticket(ctx, add_customer(ctx), "Follow-up", "Any news?", assignee=absent, status=status)
    tickets = ctx.db.find(Ticket, assignee=absent).where("status != 'resolved'").all()
    task = Task(
        f"{absent} is off sick. Hand all of their tickets that are not resolved to an available "
        "agent on the same team.",
        solution=f"""{EVERY_TICKET}
            agents = apis.desk.list_agents()
            [team] = [a["team"] for a in agents if a["name"] == "{absent}"]
            [cover] = [a["name"] for a in agents if a["team"] == team and a["available"]]
            for ticket in list(every_ticket(assignee="{absent}")):
                if ticket["status"] != "resolved":
                    apis.desk.assign(ticket["id"], cover)
        """,
    )
    must_become(task, tickets, "the available teammate has the tickets", assignee=cover)
    return task


@scenario(difficulty=3)
def flag_overdue(ctx: Context) -> Task:
    """Apply the written response-time policy to the whole queue."""
    hours = ctx.random.choice([24, 48, 72])
    rule = "An open ticket from an enterprise customer is overdue once it is {} hours old."
    for number, limit, retired in ((600, 12, True), (601, hours, False)):
        body = rule.format(limit)
        ctx.db.add(Article, id=f"KB-{number}", title="Overdue policy", body=body, retired=retired)
    for plan, age in (("enterprise", hours + 5), ("enterprise", hours - 5), ("team", hours + 5)):
        customer = add_customer(ctx, plan="team" if plan == "team" else "enterprise")
        created_at = ctx.now - timedelta(hours=age)
        add_ticket(ctx, customer, "Report is empty", "It shows no rows.", created_at=created_at)
    cutoff = ctx.now - timedelta(hours=hours)
    # The clock moves as the agent works, so no ticket may be about to fall due.
    for ticket in ctx.db.find(Ticket, status="open").all():
        if abs(ticket.created_at - cutoff) < timedelta(hours=1):
            ctx.db.update(ticket, created_at=cutoff - timedelta(hours=2))
    overdue = [
        ticket
        for ticket in ctx.db.find(Ticket, status="open").where("created_at < ?", cutoff)
        if ctx.db.get(Customer, ticket.customer_id).plan == "enterprise"
    ]
    task = Task(
        "Put the tag `overdue` on every ticket that is overdue under the current policy in the "
        "help articles.",
        solution=f"""{EVERY_TICKET}
            import re
            from datetime import UTC, datetime, timedelta

            [policy] = [a for a in apis.desk.search_articles("overdue") if not a["retired"]]
            hours = int(re.search("[0-9]+", policy["body"])[0])
            cutoff = datetime.now(UTC) - timedelta(hours=hours)
            for ticket in list(every_ticket(status="open")):
                plan = apis.desk.get_customer(ticket["customer_id"])["plan"]
                if plan == "enterprise" and datetime.fromisoformat(ticket["created_at"]) < cutoff:
                    apis.desk.add_tag(ticket["id"], "overdue")
        """,
    )
    for ticket in overdue:
        task.may_change(ticket, "tags")
        may_discuss(task, ticket)

    @task.check("every overdue ticket has the tag, beside its own")
    def _(outcome: Outcome) -> None:
        for ticket in overdue:
            tags = outcome.after.get(Ticket, ticket.id).tags
            assert set(tags) == {*ticket.tags, "overdue"}, f"{ticket.id} has tags {list(tags)}"
        only_these_changed(outcome, overdue, "tags")

    return task


@scenario(difficulty=3)
def reopen_unfixed(ctx: Context) -> Task:
    """Reopen the resolved tickets whose customers say that the fault is back."""
    feature = ctx.random.choice(["Scheduled reports", "Single sign-on", "Bulk import"])
    complaints = ["It is still broken for us.", "The fault came back today."]
    thanks = "It was broken this morning, but it works now. Thanks!"
    unfixed = []
    for last_word in ctx.random.sample([*complaints, thanks, None], 4):
        opened = ctx.now - timedelta(days=ctx.random.randint(4, 9))
        closed = opened + timedelta(hours=3)
        fields = {"created_at": opened, "status": "resolved", "resolved_at": closed}
        ticket = add_ticket(ctx, add_customer(ctx), f"{feature} failing", "Since Monday.", **fields)
        add_reply(ctx, ticket, "customer", complaints[0], opened + timedelta(hours=1))
        add_reply(ctx, ticket, "support", "A fix is out.", closed)
        if last_word:
            add_reply(ctx, ticket, "customer", last_word, closed + timedelta(days=1))
        if last_word in complaints:
            unfixed.append(ticket)
    task = Task(
        f"The fix for '{feature}' did not work for everyone. Reopen the tickets about it in which "
        "the customer has said since the fix that it is not working, and make them high priority.",
        solution=f"""{EVERY_TICKET}
            for ticket in list(every_ticket(status="resolved", query="{feature} failing")):
                last = apis.desk.get_conversation(ticket["id"])["replies"][-1]
                if last["author"] == "customer" and "works now" not in last["message"]:
                    apis.desk.reopen(ticket["id"])
                    apis.desk.set_priority(ticket["id"], "high")
        """,
    )
    must_become(task, unfixed, "the unfixed tickets are open", status="open")
    must_become(task, unfixed, "the unfixed tickets are high priority", priority="high")
    return task
