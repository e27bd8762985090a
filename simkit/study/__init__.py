"""Define, run and store studies: experiments with settings and testable claims."""
