# Five text tasks as cloze items, in one model. COPA has answers of several tokens.
#
#   python examples/encode_text_tasks.py DIR encoded
#   law run TrainModel --version text --config examples/text_mixture.yaml --data-dir encoded
#
# Data: TweetEval (Barbieri et al. 2020, cardiffnlp/tweeteval) and FewGLUE (Schick and Schütze 2020,
# timoschick/fewglue). COPA and RTE have 32 rows each, too few to learn from scratch.
kind: multitask

data:
  tasks:
    - {name: emotion, files: emotion_train.h5, valid_files: emotion_val.h5}
    - {name: irony, files: irony_train.h5, valid_files: irony_val.h5}
    - {name: stance_climate, files: stance_climate_train.h5, valid_files: stance_climate_val.h5}
    - {name: copa, files: copa_train.h5}
    - {name: rte, files: rte_train.h5}
  temperature: 0.8
