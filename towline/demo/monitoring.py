"""The last chapter: what the other chapters looked like from the operator's seat."""

from collections import Counter

from towline.demo.tour import Tour


def chapter(tour: Tour) -> None:
    """Every step was a Celery task"""
    tour.step("Ask Towline how it is")
    tour.towline("status")

    tour.step("Ask Flower what ran")
    tasks = tour.wait("Flower lists the tasks", lambda: tour.stack.flower("/api/tasks")).values()
    counts = Counter(task["name"] for task in tasks if task["name"])
    tour.say(", ".join(f"{name} ({count})" for name, count in counts.most_common()))
    tour.check("both workers took part", len({task["worker"] for task in tasks if task["worker"]}) == 2)
