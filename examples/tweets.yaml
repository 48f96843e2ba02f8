# Three tasks on raw tweets, in one model.
#
#   python examples/tweet_tables.py DIR tweets
#   law run Report --version tweets --config examples/tweets.yaml --data-dir tweets
#
# Data: TweetEval (Barbieri et al. 2020, cardiffnlp/tweeteval).
kind: multitask

data:
  tasks:
    - name: emotion
      files: emotion_train.csv
      valid_files: emotion_val.csv
      pattern: "{text} I feel ___."
      answers: [anger, joy, optimism, sadness]
    - name: irony
      files: irony_train.csv
      valid_files: irony_val.csv
      pattern: "{text} Irony? ___"
      answers: [no, yes]
    - name: stance
      files: stance_climate_train.csv
      valid_files: stance_climate_val.csv
      pattern: "{text} Stance: ___"
      answers: [none, against, favor]
