- id: anabranch-validate
  name: Validate Anabranch jobs
  description: Checks each changed file as a whole job. Needs `anabranch` on the PATH.
  entry: anabranch validate --each
  language: system
  files: (^|/)(anabranch/.*|([^/]*\.)?anabranch)\.(ya?ml|toml|json|properties)$
