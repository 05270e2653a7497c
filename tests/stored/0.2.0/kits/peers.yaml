# Each site runs `fedwild peers` on this file.
secure_sum:
  peers: {
    "dusk": "7afe33903689d263d4970e587f5dea92466662bcdea520716ebfa78344a32204",
    "paper": "ed2c720b7937e1c9eebe632ef5f9dd50c816ebc716840a44a86c3f362e95686f",
    "rust": "135e80ab6429124b42ccc2ad885692099cc5210a67566d9d38c38dfe094d7675"
  }
