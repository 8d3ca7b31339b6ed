-- Shows a sender that its invalidation took effect; see receipts.py. With an expiry, receipts would be evicted.
-- Keys: @sent @sent:{receipts} @sent:{process}
-- Arguments: process; number (of this write); receipts and receipt (its block and bit);
--   given_up (the highest number of a write whose answer the process has stopped waiting for).
local SENT = SHARD .. '@sent'

local given_up = tonumber(call('GET', SENT .. ':' .. a.process)) or 0
local overtaken = a.number <= given_up

local old_receipts = {}
for _, old in ipairs(call('ZRANGEBYSCORE', SENT, '0', clock[1] - 600, 'LIMIT', 0, 10)) do
  if would_like(SHARD .. old) then old_receipts[#old_receipts + 1] = old end
end

local function give_receipt()
  for _, old in ipairs(old_receipts) do
    call('DEL', SHARD .. old)
    call('ZREM', SENT, old)
  end
  if a.given_up > given_up then
    call('SET', SENT .. ':' .. a.process, exact(a.given_up))
    call('ZADD', SENT, NOW, '@sent:' .. a.process)
  end
  call('SETBIT', SENT .. ':' .. a.receipts, a.receipt, 1)
  call('ZADD', SENT, NOW, '@sent:' .. a.receipts)
end

