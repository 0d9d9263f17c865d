name: Bug report
description: Compiling still fails, the numbers are wrong, or tcprov named the wrong cause.
labels: [bug]
body:
  - type: textarea
    id: what
    attributes:
      label: What happened?
      description: Give the command that you ran, what you expected, and whether the program works without tcprov.
    validations:
      required: true
  - type: textarea
    id: doctor
    attributes:
      label: The output of `tcprov doctor`
      description: >-
        Run it on the machine and in the environment where the problem occurs. `tcprov doctor --smoke -v` helps
        even more. The output shows paths on your machine, so remove any that are private.
      render: text
    validations:
      required: true
  - type: textarea
    id: error
    attributes:
      label: The error
      description: Paste the whole traceback. For wrong numbers, paste the summary of `tcprov verify -- YOUR_COMMAND`.
      render: text
