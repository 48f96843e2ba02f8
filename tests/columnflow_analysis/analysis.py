"""A columnflow analysis with a signal, a background of two parts, and collisions."""

import order

analysis = order.Analysis("synthetic", 1)
campaign = order.Campaign("campaign", 1, ecm=13)

signal = order.Process("signal", 10)
background = order.Process("background", 20)
light = background.add_process("light", 21)
heavy = background.add_process("heavy", 22)
collisions = order.Process("collisions", 30, is_data=True)

for number, process in enumerate((signal, background, collisions), 1):
    campaign.add_dataset(
        process.name,
        number,
        processes=[process],
        is_data=process.is_data,
        keys=[process.name],
        n_files=1,
    )

config = analysis.add_config(campaign, name="year", id=1)
config.add_shift("nominal", 0)
config.add_category("incl", 1, selection="cat_all")
config.x.default_selector = "empty"
config.x.default_reducer = "cf_default"
for dataset in campaign.datasets:
    config.add_dataset(dataset)
    config.add_process(dataset.processes.get_first())
