"""Checks cron expressions, and computes their next runs."""

import datetime
import difflib
import itertools
import re
import zoneinfo

import cronsim

from regraft.errors import RegraftError

# cronsim accepts more, such as L and seconds, which Vertex AI does not document.
_FIELD = re.compile(r"((\*|\d+|[a-z]{3})(-(\d+|[a-z]{3}))?(/\d+)?(,(?=.)|$))+", re.IGNORECASE)


def next_runs(cron: str, time_zone: str, after: datetime.datetime | None = None) -> list[datetime.datetime]:
    """Returns the next three run times. Raises RegraftError for a bad expression or zone."""
    if time_zone not in (zones := zoneinfo.available_timezones() - {"localtime", "Factory"}):
        by_lower_case = {zone.lower(): zone for zone in zones}
        close = difflib.get_close_matches(time_zone.lower(), by_lower_case, n=1)
        example = by_lower_case[close[0]] if close else "Europe/Paris"
        raise RegraftError(f'There is no time zone "{time_zone}". Give --time-zone a name like {example}.')
    now = (after or datetime.datetime.now(datetime.UTC)).astimezone(zoneinfo.ZoneInfo(time_zone))
    fields = cron.split()
    cause = "it should be five fields"
    try:
        if len(fields) == 5 and all(map(_FIELD.fullmatch, fields)):
            if times := list(itertools.islice(cronsim.CronSim(cron, now), 3)):
                return times
            cause = "it never comes"
    except cronsim.CronSimError as error:
        cause = str(error).lower()
    raise RegraftError(
        f'--cron "{cron}" cannot be used: {cause}.\n'
        'Give the minute, hour, day, month and weekday, like "0 3 * * MON", and any zone in --time-zone.'
    )


def with_seconds(cron: str) -> str:
    """Rewrites a valid expression for Kubeflow, whose first field is seconds, and whose Sunday is only 0."""
    *fields, weekdays = cron.split()
    if re.search(r"(?<!/)7", weekdays):
        days = cronsim.CronSim(cron, datetime.datetime.now(datetime.UTC)).weekdays
        weekdays = ",".join(map(str, sorted({day % 7 for day in days if isinstance(day, int)})))
    return " ".join(["0", *fields, weekdays])
