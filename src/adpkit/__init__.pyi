from ._errors import InputError as InputError
from ._errors import LearningError as LearningError
from ._errors import Reason as Reason
from ._logs.log import Log as Log
