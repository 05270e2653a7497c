# This file belongs to the site, and no run can change it. See FedWild's docs/how-to/run-a-site.md.
format: 1
name: "rust"
# domain: scanner-a   # shared by sites whose images are alike
state: state
data:
  default: data       # a folder of <class>/<image>, a zip or a manifest; here or on a share
device:
  level: 1            # 1 trains the full model; 5 trains a fifth of it
  use: auto           # or cpu, cuda or cuda:1. auto takes a GPU if one works
min_images: 10        # nothing that is computed from fewer images leaves
apps: installed       # the code that may run here. Or a list of hashes, or: any
# methods: []         # the methods that runs may use. Unset: all
# report_by: [sex]    # the columns of your table by which a run may ask for figures
# opt_in: []          # consent to channels that show single images or reach other sites
send_samples: false   # true lets pictures of a few test images out, for the report
privacy:
  require_secure_sum: false   # true: model updates and additive statistics leave only masked
  require_dp: false           # true: nothing leaves that DP does not cover. It needs a budget
  # budget: 8.0               # each data set's lifetime epsilon. Unset: no cap
secure_sum:
  key: secure_sum.key
  # `fedwild peers peers.yaml` fills these in
  peers: {
    "dusk": "7afe33903689d263d4970e587f5dea92466662bcdea520716ebfa78344a32204",
    "paper": "ed2c720b7937e1c9eebe632ef5f9dd50c816ebc716840a44a86c3f362e95686f",
    "rust": "135e80ab6429124b42ccc2ad885692099cc5210a67566d9d38c38dfe094d7675"
  }
