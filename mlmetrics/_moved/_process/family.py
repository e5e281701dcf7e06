from mlmetrics._process.children import Address as Address
