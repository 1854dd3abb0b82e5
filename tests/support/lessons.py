"""Runs a lesson's experiment."""

from dashlab.features.lessons.content.topics import LESSONS

BY_SLUG = {lesson.slug: lesson for lesson in LESSONS}


class Experiment:
    def __init__(self, runner, slug, **settings):
        self.lesson, self.settings = BY_SLUG[slug], BY_SLUG[slug].defaults | settings
        self.jobs = [runner.submit(spec) for spec in self.lesson.jobs(**self.settings)]
        self.result = self.had(*(job.result() for job in self.jobs))

    def had(self, *measured):
        """The result, had its jobs returned these."""
        return self.lesson.conclude(list(measured), **self.settings)
