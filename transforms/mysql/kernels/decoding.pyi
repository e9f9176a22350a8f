from beam_cdc.transforms.mysql.kernels.columns import Builder as Builder
from beam_cdc.transforms.mysql.kernels.events import EventDecoder as EventDecoder
from beam_cdc.transforms.mysql.kernels.events import chain as chain
from beam_cdc.transforms.mysql.kernels.images import COMMITTED as COMMITTED
from beam_cdc.transforms.mysql.kernels.images import TableImages as TableImages
from beam_cdc.transforms.mysql.kernels.results import ResultDecoder as ResultDecoder
from beam_cdc.transforms.mysql.kernels.text import decode as decode
