subdir('cpu')
subdir('gpu')
subdir('hopper')
subdir('reduce')
