events:
  # The sale prices are loaded in the lead and held back. They take over at the start, and give way
  # at the end of the hold, with no query at either moment.
  flash-sale:
    at: ${SALE_AT:-2040-11-11 00:00}
    lead: ${SALE_LEAD:-10m}
    hold: ${SALE_HOLD:-2h}
    warm:
      product: {sql: SELECT product_id FROM flash_sale}
      price: {sql: SELECT product_id FROM flash_sale, cutover: true}

  # With no lead, the keys are reloaded at this time.
  morning:
    cron: "30 6 * * *"
    warm: {bestsellers: kept}

  # With no time, it waits for `warmer warm --event after-import` or `reader.trigger("after-import")`.
  after-import:
    warm: {product: kept, price: kept}
