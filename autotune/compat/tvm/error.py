"""TVM's exceptions. It raises one class for nearly everything, so all of them catch any of ours."""

from tensorc import TensorcError

TVMError = InternalError = DiagnosticError = TensorcError
