"""Which task a data set is inspected for."""

from fedwild.data.options import DataOptions
from fedwild.data.survey import Survey, survey
from fedwild.errors import InputError
from fedwild.tasks.recognition import CLASSIFICATION, reader_of, tasks_that_fit


def survey_for_task(
    path: str, task: str | None, image_size: int | None
) -> tuple[Survey, str, list[str]]:
    """Return the survey, its task, and the other tasks that fit if the layout chose that one."""
    fitting = [] if task else tasks_that_fit(path)
    chosen, *others = fitting or [task or CLASSIFICATION]
    reader = reader_of(chosen)
    options = DataOptions(image_size=image_size or _training_size(chosen))
    try:
        return survey(path, options, reader), chosen, others
    except InputError as error:
        if not fitting:
            raise
        raise InputError(f"{error} It was read for {chosen}; --task chooses another.") from None


def _training_size(task: str) -> int:
    """Return the task's own image size, so that training finds the cache filled."""
    if task == CLASSIFICATION:
        return DataOptions().image_size
    from fedwild.config.compose import compose_config

    return compose_config([f"task={task}"]).data.image_size
