# One model for several cloze tasks. Train it with: law run TrainModel --version v1
kind: multitask

# tfpipe generates the files named below. Remove this line to read your own.
synthetic: true

data:
  tasks:                     # each may add valid_files, and a weight
    - {name: small, files: small.h5}
    - {name: large, files: large.h5}
    - {name: phrases, files: phrases.h5}
    # Or raw text, in CSV, JSONL or Parquet with a column `label`:
    # - {name: mood, files: tweets.csv, pattern: "{text} I feel ___.", answers: [sad, glad]}
  temperature: 0.5           # the exponent of a task's size: 0 is uniform, 1 proportional

model: {type: bag, size: 32} # the baseline that suits some thousand rows; or type: transformer

training: {batch_size: 64, epochs: 4}
