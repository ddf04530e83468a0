"""What ends a launch early. Triton's front end wraps every Exception, so these are not one."""


class Unsupported(BaseException):
    """Its argument names what is not simulated."""


class Faulted(BaseException):
    """Its argument is the exception that the launch raises."""
